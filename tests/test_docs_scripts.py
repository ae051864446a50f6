"""The manual's checkers fail when a page is wrong."""

import textwrap

import pytest

import check_links
import run_blocks


def write(path, text):
    path.write_text(textwrap.dedent(text).lstrip(), encoding="utf-8")
    return path


def run(page, gpu=False):
    names = {}
    for block in run_blocks.blocks(page):
        run_blocks.run_python(page, block, names, gpu)
    return names


def test_links_to_missing_files_and_headings_are_found(tmp_path):
    write(tmp_path / "b.md", "# B\n## `max_gap`, again\n```sh\n# comment\n```\n")
    page = write(
        tmp_path / "a.md",
        """
        # Top
        [sound](b.md#max_gap-again), [here](#top), [outside](https://example.org), `f[0](x)`,
        ![image](none.png), [heading](b.md#comment)
        """,
    )
    assert list(check_links.broken_links(page)) == [
        "a.md: none.png names no file",
        "a.md: b.md#comment names no heading",
    ]
    others = [tmp_path / "b.md", tmp_path / "c.md"]
    write(page, "[b](b.md)")
    assert check_links.unlisted_pages(page, others) == ["a.md does not list c.md"]


def test_blocks_share_names_and_marked_ones_are_left_out(tmp_path):
    page = write(
        tmp_path / "a.md",
        """
        ```python
        x = 1
        ```
        - In a list:
          ```python
          x += 1
          ```
        ```python title="On a GPU"
        x *= 10
        ```
        ```python title="On your downloads"
        x = 0
        ```
        """,
    )
    assert run(page)["x"] == 2
    assert run(page, gpu=True)["x"] == 20


def test_a_skipped_block_must_parse_and_errors_name_the_line(tmp_path):
    with pytest.raises(SyntaxError) as caught:
        run(write(tmp_path / "a.md", "# A\n\n```python title='On a GPU'\nx = = 1\n```\n"))
    assert caught.value.lineno == 4
