"""Search by description, with an attribute classifier and with a text encoder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from support import REPO_ROOT, build_tiny_config, write_random_image

import v2e
from v2e import Gallery
from v2e.cli import main
from v2e.description.ranking.text_ranker import TextQuery
from v2e.engine.run import run
from v2e.errors import ModelError
from v2e.inference.backends import text_model
from v2e.inference.registry import PRETRAINED_MODELS
from v2e.io.images import open_rgb


@pytest.fixture
def gallery(model, image_directory, tmp_path):
    return Gallery.build(tmp_path / "gallery", image_directory, model)


def compute_female_logits(model, hits):
    classifier = model.attribute_classifier
    logits = classifier.compute_logits(model.embed([hit.path for hit in hits]))
    return logits[:, classifier.schema.names.index("gender=female")]


def test_single_term_ranks_by_probability(gallery, model):
    hits = gallery.describe("Gender=Woman", top=999)
    expected_probabilities = expit(compute_female_logits(model, hits))
    assert len(hits) == len(gallery)
    assert (np.diff(expected_probabilities) < 1e-5).all()
    np.testing.assert_allclose([hit.probabilities["gender=female"] for hit in hits], expected_probabilities, atol=1e-4)
    assert gallery.describe({"gender": "female"}, top=3) == hits[:3]


def test_hit_agrees_with_most_probable_value_and_not_with_its_negation(gallery):
    def get_hits_by_id(description):
        return sorted(gallery.describe(description, top=999), key=lambda hit: hit.id)

    for hits in zip(*(get_hits_by_id(f"upper={value}") for value in gallery.vocabulary["upper"])):
        probabilities = [next(iter(hit.probabilities.values())) for hit in hits]
        agreements = [next(iter(hit.agrees.values())) for hit in hits]
        max_probability = max(*probabilities, 1 - sum(probabilities))
        assert agreements == [probability == max_probability for probability in probabilities]
    for hit, negated_hit in zip(get_hits_by_id("coat"), get_hits_by_id("no coat")):
        assert hit.agrees["upper=coat"] != negated_hit.agrees["upper!=coat"]


def test_reranking_averages_logits_with_four_nearest_neighbors(gallery, model):
    hits = gallery.describe("female", top=5, rerank=True)
    for hit in hits:
        logits = compute_female_logits(model, gallery.search(hit.path, top=5))
        assert hit.probabilities["gender=female"] == pytest.approx(expit(logits.mean()), abs=1e-4)
    assert [hit.distance for hit in hits] == sorted(hit.distance for hit in hits)


def test_filters_apply_to_description_search(model, image_directory, tmp_path, cache_mode):
    gallery = Gallery.build(tmp_path / "gallery", image_directory, model)
    expected_ids = [hit.id for hit in gallery.describe("female", top=99) if hit.camera == "c3"]
    assert expected_ids
    assert [hit.id for hit in gallery.describe("female", top=99, camera="c3")] == expected_ids
    gallery.remove(expected_ids[:1])
    assert {hit.id for hit in gallery.describe("female", 99, rerank=True, camera="c3")} == set(expected_ids[1:])
    assert gallery.describe("female", until="2001-01-01") == []


def test_ethnicity_is_neither_listed_nor_stored(gallery, model):
    assert "gender" in gallery.vocabulary
    assert not any("ethnic" in name or "unknown" in name for name in model.attribute_classifier.schema.names)


def test_describe_command_does_not_import_torch(gallery):
    script = "import sys; from v2e.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    arguments = ["search", gallery.directory, "--describe", "male, no coat", "--top", "4", "--json"]
    stdout = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True).stdout
    (result,) = json.loads(stdout)
    assert result["query"] == ["gender=male", "upper!=coat"]
    assert result["hits"] == [hit.to_dict() for hit in gallery.describe("male, no coat", 4)]


def test_baseline_trained_on_labeled_csv_supports_description_search(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["path,identity,coat,race"]
    for identity, image_index in np.ndindex(40, 4):
        path = write_random_image(tmp_path / f"crops/{identity}_{image_index}.png", seed=identity)
        coat_color = ("red", "blue")[identity % 2]
        image = open_rgb(path)
        image.paste(coat_color, (0, 0, 16, 20))
        image.save(path)
        lines.append(f"crops/{path.name},{identity},{coat_color.title()},{rng.choice(['a', 'b'])}")
    csv_path = tmp_path / "labels.csv"
    csv_path.write_text("\n".join(lines))
    overrides = [
        *("MODEL.META_ARCHITECTURE", "Baseline"),
        *("MODEL.V2E.EXPLAIN.ENABLED", False),
        *("MODEL.V2E.ELEVATED.ENABLED", False),
        *("DATASETS.NAMES", [str(csv_path)]),
    ]
    run(build_tiny_config(tmp_path, *overrides))
    gallery = Gallery.build(tmp_path / "gallery", tmp_path / "crops", v2e.load(tmp_path / "model_final.pth"))
    assert gallery.vocabulary == {"coat": ["blue", "red"]}
    identities = [int(Path(hit.path).name.partition("_")[0]) for hit in gallery.describe("blue coat", top=60)]
    assert all(identity % 2 for identity in identities)


def test_format_1_gallery_gains_attribute_classifier_without_reembedding(tmp_path):
    fixture_copy = shutil.copytree(REPO_ROOT / "tests/fixtures/format1", tmp_path / "format1")
    directory = fixture_copy / "gallery"
    image_directory = fixture_copy / "pictures"
    with pytest.raises(ModelError, match="v2e calibrate --attributes"):
        Gallery.open(directory).describe("male")
    old_weights = next(directory.glob("model-*.pth"))
    new_weights = tmp_path / "new.pth"
    arguments = ["calibrate", "--attributes", "AGReIDv2", "--weights", str(old_weights), "--output", str(new_weights)]
    assert main(arguments) == 0
    assert Gallery.build(directory, image_directory, v2e.load(new_weights)).last_update.embedded_count == 0
    assert len(Gallery.open(directory).describe("male")) == 4
    write_random_image(image_directory / "added.png")
    assert len(Gallery.build(directory, image_directory, v2e.load(old_weights)).describe("male")) == 5


def test_sentence_equals_its_terms_and_reports_ignored_words(gallery, tmp_path, capsys):
    hits = gallery.describe("A woman with a handbag, holding a <b>kite</b>")
    assert hits == gallery.describe("gender=female, bag=handbag")
    assert hits.ignored == ["holding", "b", "kite"]
    page = tmp_path / "hits.html"
    assert main(["search", str(gallery.directory), "--describe", "a woman near a kite", "--html", str(page)]) == 0
    assert "Not used: near, kite" in capsys.readouterr().out
    assert "Not used: near, kite" in page.read_text()


def test_default_model_ranks_by_text_encoder_after_updates(hub, crops, tmp_path, cache_mode):
    gallery = Gallery.build(tmp_path / "gallery", crops[:20], adapt=False)
    gallery.describe("a man")
    Gallery.build(gallery.directory, crops[20:24])
    gallery.remove([3])
    hits = gallery.describe("a woman in a red coat, no hat", top=99)
    assert (hits.query, hits.ignored, len(hits), gallery.vocabulary) == (["woman red coat"], ["no", "hat"], 23, {})
    encoder = text_model.load_text_encoder("siglip2", None)
    embeddings = gallery.model.embed([hit.path for hit in hits])
    part_embeddings = PRETRAINED_MODELS["siglip2"].extract_part_embeddings(embeddings)
    scores = encoder.ranker.score_images(
        encoder.embed_sentences(hits.query)[0],
        TextQuery.from_description("red coat", encoder.fits_context).class_weights,
        part_embeddings,
        encoder.ranker.compute_image_features(part_embeddings),
    )
    np.testing.assert_allclose([hit.distance for hit in hits], 1 - scores, atol=3e-3)
    assert [hit.distance for hit in hits] == sorted(hit.distance for hit in hits)
    assert {hit.camera for hit in gallery.describe("a coat", camera="c3")} == {"c3"}


def test_description_shifts_image_search_toward_described_attributes(gallery, crops):
    probability_by_id = {hit.id: hit.probabilities["gender=female"] for hit in gallery.describe("female", top=999)}

    def compute_mean_probability(description):
        results = [gallery.search(crop, description=description) for crop in crops[::6]]
        return np.mean([probability_by_id[hit.id] for hits in results for hit in hits])

    assert compute_mean_probability("a woman") > compute_mean_probability(None) > compute_mean_probability("a man")
