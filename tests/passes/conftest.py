import pytest


@pytest.fixture(params=[False, True], ids=["main", "subgraph"])
def nested(request):
    return request.param
