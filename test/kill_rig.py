"""Kills writers of one store, four at a time, and checks after each kill what a reader sees.

    python test/kill_rig.py NEW_FOLDER KILLS

Every other writer dies just before a random one of its writing system calls. The rest are killed
from outside, at a random moment. Each notes what it was told had been done.
"""

import itertools
import json
import os
import random
import signal
import sys
import time
import traceback
from collections import deque
from dataclasses import replace
from pathlib import Path

from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.promotion_and_rollback import OvertakenError
from ferro_learn_ros.store.versions import Store

WRITERS, ROBOTS = 4, ("one", "two")
TURNS = 4
WRITING = ("os.mkdir", "os.link", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")


def write(root, number, bundle):
    rng = random.Random(number)
    fuse = itertools.count(-rng.randrange(60))

    def watch(event, arguments):
        writes = event in WRITING or (event == "open" and arguments[2] & os.O_WRONLY)
        if writes and str(root / "store") in str(arguments[0]) and next(fuse) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    if number % 2:
        sys.addaudithook(watch)
    receipts = os.open(root / "receipts", os.O_WRONLY | os.O_APPEND)
    store = Store(root / "store")
    for turn in range(TURNS):
        # Neighbours make the same bundles, so that they race for one name.
        origin = bundle.manifest.origin.model_copy(update={"seed": number // 2 * 1000 + turn})
        model, token = root / f"model-{number}-{turn}", f"{number}-{turn}"
        save_model(
            replace(bundle, manifest=bundle.manifest.model_copy(update={"origin": origin})), model
        )
        os.write(receipts, f"added {(version := store.add(model))}\n".encode())
        history = store.history(rng.choice(ROBOTS))
        try:
            over = history.promoted()
            history.promote(version, over=over, reason=f"{token} over {over}", scores={})
        except OvertakenError:
            continue
        os.write(receipts, f"promoted {version}\n".encode())
        history.note_running(version)
        if rng.random() < 0.3 and history.roll_back(version, token):
            os.write(receipts, f"rolled_back {version}\n".encode())
    if number % 2:
        os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()


def start(root, number, bundle):
    if pid := os.fork():
        return pid
    try:
        write(root, number, bundle)
    finally:
        traceback.print_exc()
        os._exit(1)


def check(root, loaded):
    """Return what is there, having read all of it."""
    receipts = {tuple(line.split()) for line in (root / "receipts").read_text().splitlines()}
    store, found = Store(root / "store"), set()
    for robot in ROBOTS:
        standing = ["None"]
        for event in store.history(robot).events():
            found.add((event.kind, event.version))
            if event.kind == "promoted":
                assert event.reason.endswith(f"over {standing[-1]}"), "it beat another version"
                standing.append(event.version)
            elif event.kind == "rolled_back":
                standing = [each for each in standing if each != event.version]
    for version in set(store.versions()) - loaded:
        store.load(version)
        loaded.add(version)
    assert {version for _, version in found} <= loaded, "an event names a missing version"
    assert receipts <= found | {("added", each) for each in loaded}, "something was lost"
    return len(receipts)


def main(root, kills):
    root.mkdir(parents=True)
    (root / "receipts").touch()
    bundle = load_model(Path(__file__).with_name("stored") / "system_bundle_1")
    running, loaded, receipts = deque(), set(), 0
    try:
        for number in range(kills + WRITERS - 1):
            if number < kills:
                running.append((number, start(root, number, bundle)))
            if number >= WRITERS - 1:
                oldest, pid = running.popleft()
                if not oldest % 2:
                    time.sleep(random.Random(number).uniform(0, 0.01))
                    os.kill(pid, signal.SIGKILL)
                assert os.waitpid(pid, 0)[1] == signal.SIGKILL, "a writer failed by itself"
                receipts = check(root, loaded)
    finally:
        for _, pid in running:
            os.kill(pid, signal.SIGKILL)
    cut = len(list((root / "store").rglob(".partial-*")))
    sys.stdout.write(
        json.dumps(
            {"kills": kills, "writes_cut": cut, "receipts": receipts, "versions": len(loaded)}
        )
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]))
