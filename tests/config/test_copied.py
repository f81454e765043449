"""A config that was copied from a web page."""

import pytest

from samestep.common.errors import UserError
from samestep.config.source import Source


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("```yaml\ndevice: cpu\n```\n", "Line 1 is a code fence"),
        ("# Mine\ndevice:\xa0cpu\n# More\nsuites: {}\n", "Line 2 has a no-break space"),
    ],
)
def test_the_error_names_what_came_along(tmp_path, text, advice):
    (tmp_path / "config.yaml").write_text(text, "utf-8")
    with pytest.raises(UserError, match=advice):
        Source(tmp_path / "config.yaml", "config.yaml")
