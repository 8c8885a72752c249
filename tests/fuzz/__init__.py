"""Random programs, judged by the independent evaluator. See docs/testing.md."""
