"""Rules that keep the source easy to find one's way in."""

import collections
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "gpuhist_dist"
MAX_FILES_IN_A_FOLDER = 40


def test_no_two_classes_share_a_name():
    files_by_name = collections.defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for name in re.findall(r"^\s*class _?(\w+)[(:]", path.read_text(), re.MULTILINE):
            files_by_name[name].append(path.name)
    shared = {name: sorted(files) for name, files in files_by_name.items() if len(files) > 1}
    assert shared == {}


def test_kernel_files_have_names_of_their_own():
    """A launch names its file without the folder."""
    names = [path.name for path in PACKAGE.rglob("*.cu")]
    assert names and len(set(names)) == len(names)


def test_no_folder_is_crowded():
    suffixes = (".py", ".cu", ".cuh")
    counts = collections.Counter(p.parent for p in PACKAGE.rglob("*") if p.suffix in suffixes)
    assert max(counts.values()) <= MAX_FILES_IN_A_FOLDER, counts.most_common(1)
