import pytest
from manual import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def compiled(must, build, tmp_path_factory):
    """Builds a program from the headers under `root` and today's library."""

    def compile_with(root, source):
        compiler = ["cc", "-std=gnu11"] if source.suffix == ".c" else ["c++", "-std=c++20"]
        program = tmp_path_factory.mktemp("compiled") / source.stem
        library = [f"-L{build}/lib", f"-Wl,-rpath,{build}/lib", "-ltilewise"]
        must(*compiler, "-Wall", "-Werror", f"-I{root}/include", source, *library, "-o", program)
        return program

    return compile_with
