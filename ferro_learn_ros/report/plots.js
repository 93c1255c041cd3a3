// Draws the page's figures from the top down, and keeps the x axes of linked ones together.
const figures = JSON.parse(document.getElementById("figures").textContent);
const plots = [...document.querySelectorAll(".plot")];
const config = {
  responsive: true,
  displaylogo: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

// Linked figures start with one range, which covers them all.
const ranges = new Map();
for (const { link, data } of figures.filter((each) => each.link)) {
  const xs = data.flatMap((trace) => trace.x).filter((x) => x !== null);
  const [low, high] = ranges.get(link) ?? [Infinity, -Infinity];
  ranges.set(link, xs.reduce(([a, b], x) => [Math.min(a, x), Math.max(b, x)], [low, high]));
}

function follow(leader, link) {
  const range = leader.layout.xaxis.range;
  plots.forEach((plot, index) => {
    const differs = plot.layout && String(plot.layout.xaxis.range) !== String(range);
    if (figures[index].link === link && differs) {
      Plotly.update(plot, {}, { "xaxis.range": [...range] }); // Unlike relayout, it wakes no follower.
    }
  });
}

(async () => {
  for (const [index, { data, layout, link }] of figures.entries()) {
    const [low, high] = ranges.get(link) ?? [];
    if (low < high) {
      layout.xaxis.range = [low - 0.01 * (high - low), high + 0.01 * (high - low)];
    }
    const plot = await Plotly.newPlot(plots[index], data, layout, config);
    if (link) plot.on("plotly_relayout", () => follow(plot, link));
    await new Promise((resume) => setTimeout(resume)); // Let the browser show what is ready.
  }
  document.body.dataset.drawn = Math.round(performance.now());
})();
