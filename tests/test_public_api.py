import pytest

import v2e
import v2e.video


@pytest.mark.parametrize("package", [v2e, v2e.video], ids=lambda package: package.__name__)
def test_every_exported_name_resolves(package):
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
