format: 1
steps:
  - step: 0.3
  - arc: {amount: 0.5, radius: 0.4}
  - turn: {amount: -0.25, repeat: 2}
