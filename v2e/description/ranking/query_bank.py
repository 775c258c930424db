"""A bank of synthetic text queries, which measures an image's hubness: its similarity to descriptions in general."""

from random import Random

COLORS = "black white grey red blue green yellow pink purple brown orange beige dark light navy black white blue grey"
TOPS = (
    *("t shirt", "shirt", "jacket", "coat", "sweater", "hoodie", "top", "blouse", "striped shirt"),
    *("short sleeved shirt", "vest", "suit", "long coat", "plaid shirt"),
)
BOTTOMS = ("pants", "jeans", "shorts", "trousers", "skirt", "leggings")
SHOES = ("shoes", "sneakers", "boots", "sandals")
CARRIED_ITEMS = ("backpack", "handbag", "shoulder bag", "bag", "umbrella", "suitcase")
HAIR_COLORS = ("black", "dark", "brown", "blonde", "grey")
QUERY_COUNT = 384


def generate_query_bank() -> list[str]:
    """Return the fixed queries. They have no stop words, like the text that `TextQuery` gives the encoder."""
    rng = Random(0)

    def sample_colored_item(items: tuple[str, ...]) -> str:
        return f"{rng.choice(COLORS.split())} {rng.choice(items)}"

    def sample_query() -> str:
        subject = rng.choice(["man", "woman", "man", "woman", "person", "girl", "boy"])
        phrases = [subject]
        if rng.random() < 0.4:
            phrases.append(f"{rng.choice(['short', 'long'])} {rng.choice(HAIR_COLORS)} hair")
        if subject in ("woman", "girl") and rng.random() < 0.25:
            phrases.append(sample_colored_item(("dress",)))
        else:
            phrases += [sample_colored_item(TOPS), sample_colored_item(BOTTOMS)]
        if rng.random() < 0.5:
            phrases.append(sample_colored_item(SHOES))
        if rng.random() < 0.5:
            phrases.append(f"carrying {sample_colored_item(CARRIED_ITEMS)}")
        return " ".join(phrases)

    return [sample_query() for _ in range(QUERY_COUNT)]
