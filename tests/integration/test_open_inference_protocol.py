"""/v2, through Triton's own client."""

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture
def client(stack):
    with triton.InferenceServerClient(stack.url.removeprefix("http://")) as made:
        yield made


@pytest.fixture
def auth(stack):
    return {"headers": {"Authorization": f"Bearer {stack.token}"}}


def tensor(name, array, binary=True):
    made = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def test_health_metadata_and_config(client, auth):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata(**auth)["extensions"]
    assert client.is_model_ready("pair", "1", **auth)
    assert not client.is_model_ready("absent", **auth)

    metadata, config = (
        client.get_model_metadata("pair", **auth),
        client.get_model_config("pair", **auth),
    )

    assert metadata["versions"] == ["1"]
    assert metadata["inputs"] == [
        {"name": "size", "datatype": "FP32", "shape": [-1, 2]},
        {"name": "count", "datatype": "INT32", "shape": [-1]},
    ]
    assert config["output"][0] == {"name": "area", "data_type": "TYPE_FP32", "dims": [-1, 2]}


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_infer_with_json_and_binary_tensors_mixed(client, auth, binary_in, binary_out):
    inputs = [
        tensor("count", np.int32([4, 5]), binary_in),
        tensor("size", np.float32([[0.1, 3], [4, 5]])),
    ]
    outputs = [
        triton.InferRequestedOutput("twice", binary_data=binary_out),
        triton.InferRequestedOutput("area", binary_data=not binary_out),
    ]

    result = client.infer("pair", inputs, "1", outputs, request_id="seven", **auth)

    assert result.as_numpy("twice").tolist() == [8, 10]
    assert np.array_equal(result.as_numpy("area"), np.float32([[0.1, 3], [4, 5]]) ** 2)
    response = result.get_response()
    assert (response["id"], response["model_name"], response["model_version"]) == (
        "seven",
        "pair",
        "1",
    )


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_strings_and_compressed_requests(client, auth, compression):
    text = np.array([b"one", b"", "é".encode()], object)
    result = client.infer(
        "echo", [tensor("text", text)], request_compression_algorithm=compression, **auth
    )
    assert result.as_numpy("same").tolist() == text.tolist()


def test_errors_reach_the_client_with_their_cause(client, auth):
    wrong = [tensor("x", np.zeros((1, 4), np.float32))]
    with pytest.raises(InferenceServerException, match=r"shape \[1, 4\]"):
        client.infer("double", wrong, **auth)
    with pytest.raises(InferenceServerException, match="no token"):
        client.infer("double", wrong)


@pytest.mark.parametrize(
    "change",
    [
        {"datatype": "FP8"},
        {"data": [1, 2]},
        {"data": [[1, 2], [3]]},
        {"data": None},
        {"shape": [-1, 3]},
        {"shape": [10**12, 10**12]},
        {"parameters": {"binary_data_size": 12}},
        {"datatype": "INT32", "data": [1.5, 2, 3]},
    ],
)
def test_a_malformed_tensor_is_a_400(stack, change):
    body = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]} | change]
    }
    response = stack.http("POST", "/v2/models/double/infer", json=body)
    assert response.status == 400
    assert isinstance(response.json()["error"], str)
