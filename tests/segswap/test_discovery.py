import itertools
import json

import numpy as np
import pytest
from scipy import sparse
from skimage import data

from cbnc_jax.cli import main
from cbnc_jax.io.pixels import resize
from cbnc_jax.segswap.discovery.clusters import find_clusters, leading_eigenvectors
from cbnc_jax.segswap.discovery.graph import correspondence_graph
from cbnc_jax.segswap.fields import Flow, patch_centres
from cbnc_jax.segswap.settings import DiscoveryConfig
from tests.helpers import iou, load, save

CENTRES = patch_centres(16, 16)


def shared(corners, side=5):
    """The flows between images that hold one square of patches at these corners."""
    flows = {}
    for (i, (y, x)), (j, (v, u)) in itertools.permutations(corners.items(), 2):
        mask = np.zeros((16, 16), np.float32)
        mask[y : y + side, x : x + side] = 0.9
        flows[i, j] = Flow(mask, CENTRES + np.float32([u - x, v - y]) / 16)
    return flows


def graph_of(flows, **settings):
    return correspondence_graph(flows, [pair for pair in flows if pair[0] < pair[1]], DiscoveryConfig(**settings))


def test_edges_follow_the_papers_formula():
    corners = {0: (0, 0), 1: (3, 8), 2: (9, 2)}
    flows = shared(corners, 3)
    flows[1, 2] = flows[1, 2]._replace(field=flows[1, 2].field + np.float32([0.05, 0]))
    graph = graph_of(flows, sigma=2)
    ends = [
        dict(zip(images, 16 * points, strict=True)) for images, points in zip(graph.images, graph.points, strict=True)
    ]

    def carried(j, k, point):
        return point + 16 * (flows[j, k].field - CENTRES)[0, 0]

    def near(a, b):
        return np.exp(-np.linalg.norm(a - b) / 2)

    for (u, one), (v, other) in itertools.product(enumerate(ends), repeat=2):
        expected = 0
        if len(both := one.keys() & other.keys()) == 1:
            (i,), (j,), (k,) = both, one.keys() - both, other.keys() - both
            cycle = near(carried(j, k, one[j]), other[k]) + near(carried(k, j, other[k]), one[j])
            expected = 0.81 * near(one[i], other[i]) * cycle / 2
        # OpenCV interpolates in 32nds, so an edge at the cut-off may fall on either side of it.
        if abs(expected - 0.04) > 5e-3:
            assert graph.edges[u, v] == pytest.approx(expected * (expected > 0.04), abs=5e-3)


def test_clusters_need_a_cycle_and_are_ranked_by_energy():
    flows = shared({0: (0, 0), 1: (3, 8), 2: (9, 2)}) | shared({3: (0, 0), 4: (1, 1), 5: (2, 2), 6: (3, 3)}, 12)
    graph = graph_of(flows | shared({7: (0, 0), 8: (5, 5)}) | shared({8: (5, 5), 9: (1, 1)}))
    clusters = find_clusters(graph, DiscoveryConfig())
    assert [sorted(cluster.images) for cluster in clusters] == [[3, 4, 5, 6], [0, 1, 2]]
    members = clusters[1].vertices
    assert clusters[1].energy == pytest.approx(graph.edges.toarray()[np.ix_(members, members)].sum() / 75)
    assert find_clusters(graph_of({}), DiscoveryConfig()) == []


def test_sparse_eigenvectors_agree_with_numpy():
    half = sparse.random_array((300, 300), density=0.03, rng=0, dtype=np.float32)
    vector = leading_eigenvectors((half + half.T).tocsr(), 1)[0]
    assert abs(vector @ np.linalg.eigh((half + half.T).toarray())[1][:, -1]) > 0.9999
    assert np.linalg.norm(leading_eigenvectors(sparse.csr_array((20, 20), dtype=np.float32), 1)) == pytest.approx(1)


@pytest.mark.parametrize("mirror", ["null", "true"])
@pytest.mark.slow
def test_a_pasted_detail_is_discovered_though_mirrored_and_duplicates_are_listed(tmp_path, mirror):
    face, truths = data.chelsea()[20:280, 90:350], {}
    for number, ground in enumerate(
        [data.rocket(), data.coffee(), data.immunohistochemistry(), data.hubble_deep_field()]
    ):
        canvas, truth = resize(ground, (400, 400)).copy(), np.zeros((400, 400), bool)
        side, place = 220 - 15 * number, np.s_[50 * number :, 150 - 40 * number :]
        canvas[place][:side, :side] = resize(face, (side, side))[:, :: -1 if number == 3 else 1]
        truth[place][:side, :side] = True
        save(tmp_path / f"images/{number}.png", canvas)
        truths[f"{number}.png"] = truth
    for name, pixels in {
        "pilot": data.astronaut(),
        "pilot again": data.astronaut()[9:, 9:],
        "man": data.camera(),
    }.items():
        save(tmp_path / f"images/{name}.jpg", pixels)
    (tmp_path / "images/bad.jpg").touch()
    out = tmp_path / "out"
    assert main(["discover", str(tmp_path / "images"), "--out", str(out), "--discovery.mirror", mirror]) == 1

    (cluster,) = map(json.loads, (out / "clusters.jsonl").read_text().splitlines())
    assert {image["path"] for image in cluster["images"]} == truths.keys()
    assert min(iou(load(out / image["mask"]), truths[image["path"]]) for image in cluster["images"]) > 0.6
    assert sorted(json.loads((out / "duplicates.jsonl").read_text())["paths"]) == ["pilot again.jpg", "pilot.jpg"]
    assert not load(out / "masks/man.png").any()
    assert (out / "report.html").read_text().count("<img") == 6

    kept = (out / "clusters/1/0.png").read_bytes()
    (tmp_path / "images/0.png").unlink()
    main(["discover", str(tmp_path / "images"), "--out", str(out)])
    assert [file.read_bytes() for file in out.glob("clusters/earlier-*/1/*")] == [kept]
    assert not (out / "clusters/1/0.png").exists()
