import pytest
from fastreid.config import get_cfg
from support import DEMO_CONFIG, REPO_ROOT

from v2e.config import add_v2e_config, diff_configs, get_overridden_keys, load_config, parse_config
from v2e.errors import ConfigError, FileFormatError, NotFoundError

# Excludes projects/Example, whose configs need its plugin.
BUNDLED_CONFIGS = sorted([*REPO_ROOT.glob("configs/**/*.yml"), *REPO_ROOT.glob("projects/[AV]*/configs/**/*.yml")])


@pytest.mark.parametrize("path", BUNDLED_CONFIGS, ids=lambda path: str(path.relative_to(REPO_ROOT)))
def test_load_config_equals_upstream_loader(path):
    upstream_cfg = get_cfg()
    add_v2e_config(upstream_cfg)
    upstream_cfg.merge_from_file(str(path))
    assert diff_configs(upstream_cfg, load_config(path)) == {}
    assert diff_configs(upstream_cfg, parse_config(upstream_cfg.dump(), "a checkpoint")) == {}


def test_user_config_inherits_from_bundled_config(tmp_path):
    text = f"_BASE_: {DEMO_CONFIG.replace('/', chr(92))}\r\n\r\nSOLVER:\r\n  BASE_LR: 1e-3\r\n  WEIGHT_DECAY: 0\r\n"
    (tmp_path / "custom.yml").write_bytes(text.encode("utf-8-sig"))
    cfg = load_config(
        tmp_path / "custom.yml", ["DATASETS.NAMES", "CARGO", "TEST.FLIP.ENABLED", "false", "OUTPUT_DIR", "07"]
    )
    assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.WEIGHT_DECAY, cfg.SOLVER.OPT) == (0.001, 0.0, "AdamW")
    assert (cfg.DATASETS.NAMES, cfg.TEST.FLIP.ENABLED, cfg.OUTPUT_DIR) == (("CARGO",), False, "07")


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("SOLVER: {BASE_LRR: 1}", "custom.yml.*'SOLVER.BASE_LRR'.*'SOLVER.BASE_LR'"),
        ("SOLVER: {MAX_EPOCH: many}", "SOLVER.MAX_EPOCH.* 120.*str"),
        ("SOLVER: 3", "SOLVER.KEY VALUE"),
        ("_BASE_: custom.yml", "custom.yml.*_BASE_"),
        ("SEED: !!python/object/apply:os.getcwd []", "custom.yml.*YAML"),
        ("SOLVER: {STEPS: &a [*a]}", "SOLVER.STEPS.*list"),
        ("SOLVER: {MAX_EPOCH: 1}\nSOLVER: {BASE_LR: 1}", "SOLVER.* twice"),
        ("", "custom.yml.*KEY: VALUE"),
    ],
    ids=lambda value: value[:20],
)
def test_load_config_rejects_invalid_settings(text, pattern, tmp_path):
    (tmp_path / "custom.yml").write_text(text)
    with pytest.raises(ConfigError, match=pattern):
        load_config(tmp_path / "custom.yml")


def test_load_config_rejects_missing_base(tmp_path):
    (tmp_path / "custom.yml").write_text("_BASE_: gone.yml")
    with pytest.raises(NotFoundError, match=r"custom\.yml.*_BASE_ gone\.yml"):
        load_config(tmp_path / "custom.yml")


def test_load_config_rejects_oversized_file(tmp_path):
    (tmp_path / "custom.yml").write_text("#" * 2**21)
    with pytest.raises(FileFormatError, match=r"custom\.yml.* 1 MiB"):
        load_config(tmp_path / "custom.yml")


def test_list_override_accepts_yaml_syntax():
    assert load_config(DEMO_CONFIG, ["DATASETS.TESTS", "[AGReIDv2,VIPeR]"]).DATASETS.TESTS == ("AGReIDv2", "VIPeR")


def test_load_config_supports_merge_keys(tmp_path):
    (tmp_path / "merged.yml").write_text("INPUT:\n  FLIP: &f {ENABLED: True, PROB: 0.3}\n  REA: {<<: *f, PROB: 0.1}")
    erasing = load_config(tmp_path / "merged.yml").INPUT.REA
    assert (erasing.ENABLED, erasing.PROB) == (True, 0.1)


def test_nested_merge_keys_do_not_expand_exponentially(tmp_path):
    nested_merges = (f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}" for n in range(60))
    (tmp_path / "nested.yml").write_text("\n".join(["k0: &k0 {a: 1}", *nested_merges]))
    with pytest.raises(ConfigError, match="'k0'"):
        load_config(tmp_path / "nested.yml")


@pytest.mark.parametrize("text", ["{depth: 5, mlp_ratio: 2.5}", "{'depth': 5, 'mlp_ratio': 2.5}"])
def test_mapping_override_merges_into_section(text):
    cfg = load_config(DEMO_CONFIG, ["MODEL.BACKBONE.TIMM.ARGS", text, "INPUT.REA", "{PROB: 0.25}"])
    assert cfg.MODEL.BACKBONE.TIMM.ARGS == {"patch_size": 8, "embed_dim": 96, "depth": 5, "mlp_ratio": 2.5}
    assert cfg.INPUT.REA.PROB == 0.25
    assert "INPUT.REA.PROB" in get_overridden_keys(cfg)


@pytest.mark.parametrize(
    ("suffix", "text"), [("", "{overlay: {file: a}}"), (".overlay", "{file: a}"), (".overlay.file", "a")]
)
def test_nested_timm_argument_survives_dump(suffix, text):
    cfg = load_config(DEMO_CONFIG, [f"MODEL.BACKBONE.TIMM.ARGS{suffix}", text])
    assert parse_config(cfg.dump(), "a checkpoint").MODEL.BACKBONE.TIMM.ARGS.overlay == {"file": "a"}


@pytest.mark.parametrize("text", ["{depth:3}", "{depth=3}", "depth=3"])
def test_malformed_mapping_override_shows_syntax(text):
    with pytest.raises(ConfigError, match=r"\{KEY: VALUE"):
        load_config(DEMO_CONFIG, ["MODEL.BACKBONE.TIMM.ARGS", text])
