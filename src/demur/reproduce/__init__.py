"""The papers' experiments, as settings that one runner trains, keeps and reports."""
