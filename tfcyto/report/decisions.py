"""Moved to `rule_words`."""

from tfcyto.report.rule_words import describe as describe
