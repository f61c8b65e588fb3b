"""From an answer to a score: text helpers, the metric adapter and the judge."""
