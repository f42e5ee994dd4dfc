from collections.abc import Callable

from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.transformer import kv_cache_bytes


def cases(rng: Rng) -> Cases:
    def config(**more: int) -> dict[str, int]:
        layers = rng.choice([3, 5, 7, 11])
        return {"num_hidden_layers": layers, "num_attention_heads": 9, "hidden_size": 72} | more

    return {
        "counts the keys and values of every layer": [(config(), 5, 4), (config(), rng.randint(2, 99), 2)],
        "counts only the key heads": [(config(num_key_value_heads=n), 10, 2) for n in (3, 1, 9)],
        "uses head_dim where there is one": [
            (config(head_dim=32), 10, 4),
            (config(head_dim=4, num_key_value_heads=3), 7, 2),
        ],
        "handles no tokens, one, or very many": [(config(), 0, 4), (config(), 1, 1), (config(), 10**6, 2)],
    }


def without(key: str) -> Callable[..., int]:
    return lambda config, *rest: kv_cache_bytes({k: v for k, v in config.items() if k != key}, *rest)


def by_key_heads(config: dict[str, int], *rest: int) -> int:
    heads = config.get("num_key_value_heads", config["num_attention_heads"])
    return kv_cache_bytes(config | {"num_attention_heads": heads}, *rest)


MISTAKES = {
    "sizes the cache by the query heads": Mistake(
        "Queries are never stored. With 9 query heads that share 3 key heads, the cache holds 3.",
        without("num_key_value_heads"),
    ),
    "ignores head_dim": Mistake("Where the config gives a head's width, use it.", without("head_dim")),
    "takes a head's width from the key heads": Mistake(
        "Sharing makes the heads fewer, and no wider. Divide hidden_size by the query heads.", by_key_heads
    ),
    "counts keys or values, and not both": Mistake("Both are stored.", lambda *a: kv_cache_bytes(*a) // 2),
    "counts the queries too": Mistake(
        "A query is used once, and not stored.", lambda *a: kv_cache_bytes(*a) * 3 // 2
    ),
    "counts one layer": Mistake(
        "Every layer has keys and values of its own.",
        lambda config, *rest: kv_cache_bytes(config | {"num_hidden_layers": 1}, *rest),
    ),
    "counts numbers, and not bytes": Mistake(
        "Use bytes_per_number.", lambda c, n, _: kv_cache_bytes(c, n, 1)
    ),
    "counts one token": Mistake(
        "The cache holds every token.", lambda c, _, size: kv_cache_bytes(c, 1, size)
    ),
    "fails without num_key_value_heads in the config": Edge(
        "If it is missing, it is the number of query heads. Give `config.get` that default.",
        lambda a: "num_key_value_heads" not in a[0],
    ),
    "fails without head_dim in the config": Edge(
        "If it is missing, it is hidden_size over the number of query heads. Give `config.get` that default.",
        lambda a: "head_dim" not in a[0],
    ),
}
CHECK = Check(kv_cache_bytes, cases, MISTAKES)
