"""Wait until a scheduler has all its workers: a run uses only those that are there at its start."""

import argparse

from distributed import Client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", help="its address")
    parser.add_argument("workers", type=int)
    parser.add_argument("--timeout", type=float, default=900, help="in seconds")
    options = parser.parse_args()
    try:
        with Client(options.scheduler, timeout=options.timeout) as client:
            client.wait_for_workers(options.workers, timeout=options.timeout)
    except OSError as error:
        raise SystemExit(f"The cluster did not start: {error}") from None


if __name__ == "__main__":
    main()
