"""Checks the PyTorch passes of the corpus: how many faults are caught, and what raises an alarm.

python -m benchmarks.torch_passes {faulty,sound} [--seeds 1] [--first 0] [NAME ...]
"""

import argparse
import statistics
import sys
import time

from corpus.torch_passes import faulty_layers  # noqa: F401  (it adds to FAULTY)
from corpus.torch_passes.faulty import FAULTY
from corpus.torch_passes.sound import SOUND


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["faulty", "sound"])
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these, and in full")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args = parser.parse_intermixed_args()
    cases = SOUND if args.group == "sound" else FAULTY
    cases = [each for each in cases if each.name in args.names or not args.names]
    is_faulty, right, times = args.group == "faulty", 0, []
    for seed in range(args.first, args.first + args.seeds):
        for case in cases:
            start = time.process_time()
            found = case.survey(mended=not is_faulty, seed=seed)
            times.append(time.process_time() - start)
            if found.fired and (case.shows_its_fault(found) if is_faulty else not found.faults):
                right += 1
            else:
                what = "DID NOT FIRE" if not found.fired else "MISSED" if is_faulty else "ALARM"
                print(f"{what}: {case.name}, seed {seed}", flush=True)
                for each in found.faults:
                    print(each if args.names else f"  {each.headline}", flush=True)
    print(f"{right} of {len(times)} were {'caught' if is_faulty else 'quiet'}.")
    print(f"CPU seconds for one: median {statistics.median(times):.1f}, most {max(times):.1f}")
    sys.exit(not is_faulty and right < len(times))


if __name__ == "__main__":
    main()
