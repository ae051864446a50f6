"""A page is written whole or not at all, and its path behaves as that of any file."""

import os
import stat

import numpy as np
import pytest

from fairmargin.metrics import fairness_report, regression_report

resource = pytest.importorskip("resource")

Y, GROUPS = np.arange(40) % 2, np.arange(40) // 20


@pytest.fixture(params=[fairness_report, regression_report])
def report(request):
    return request.param(Y, Y, sensitive_features=GROUPS)


@pytest.mark.parametrize("earlier", [{}, {"page.html": "earlier"}])
def test_a_full_disk_changes_nothing(report, earlier, tmp_path):
    for name, text in earlier.items():
        (tmp_path / name).write_text(text)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            report.to_html(tmp_path / "page.html")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == earlier


def test_links_permissions_and_owners_stay(report, tmp_path):
    link, page, plain = (tmp_path / name for name in ("link", "p" * 255, "plain"))
    link.symlink_to(page.name)
    plain.touch()
    report.to_html(link)
    assert page.stat().st_mode == plain.stat().st_mode
    page.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(page, 1, 2)
    before = page.stat()
    report.to_html(link, title="Second")
    assert link.is_symlink()
    assert "Second" in page.read_text(encoding="utf-8")
    for field in ("st_mode", "st_uid", "st_gid"):
        assert getattr(page.stat(), field) == getattr(before, field)
    assert set(tmp_path.iterdir()) == {link, page, plain}


def test_a_pipe_stays_a_pipe(report, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        report.to_html(path)
        assert pipe.read().endswith(b"</html>\n")
    assert stat.S_ISFIFO(path.stat().st_mode)


def test_errors_name_the_callers_path(report, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"page\.html"):
        report.to_html(tmp_path / "absent" / "page.html")
    with pytest.raises(IsADirectoryError):
        report.to_html(tmp_path)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_refused(report, tmp_path):
    (path := tmp_path / "page.html").touch(0o444)
    with pytest.raises(PermissionError):
        report.to_html(path)
    assert not path.read_bytes()
