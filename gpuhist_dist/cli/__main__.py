"""`python -m gpuhist_dist.cli`, the same as `gpuhist`."""

from gpuhist_dist.cli import main

if __name__ == "__main__":
    main()
