"""The names of a report's files."""

FIX, REPORT, REPRODUCER, TEST, TRACE, PICTURE = PARTS = (
    "fix.patch",
    "report.md",
    "reproducer.py",
    "test_reproducer.py",
    "trace.html",
    "layout.png",
)
