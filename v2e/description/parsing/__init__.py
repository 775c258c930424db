"""Rule-based parsing of English descriptions: tokens, garments, negations and attribute terms."""
