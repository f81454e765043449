"""The manual's tasks, done by running the commands on their pages.

test_install.py does gate.md, which installs samestep, and test_cluster.py does cluster.md.
"""

import pytest
from manual import follow


@pytest.mark.parametrize(
    "page",
    [
        "check.md",
        pytest.param("compare.md", marks=pytest.mark.slow),
        pytest.param("baselines.md", marks=pytest.mark.slow),
        pytest.param("reproduce.md", marks=pytest.mark.slow),
    ],
)
def test_a_task_goes_as_its_page_says(page, tmp_path):
    follow(page, tmp_path)
