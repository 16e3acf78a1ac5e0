"""The package and the libraries, used away from the checkout."""
import os
import re
import subprocess
from pathlib import Path

import pytest

import harness
from redis_fleet import rule, rules, section

ROOT = Path(__file__).resolve().parents[2]
BUILD = harness.PENSTOCK.parent
FIRST_OUTPUT = "allow\nallow\ndeny\n"
ABI_FILE, = (ROOT / "packaging").glob("abi-*.txt")
ABI = ABI_FILE.stem.removeprefix("abi-")

pytestmark = [
    pytest.mark.skipif(not (BUILD / "packaging").exists(), reason="a sanitized build is not for installing"),
    pytest.mark.xdist_group("package"),  # on one worker, so that the package is built once
]


def shell(command, folder, **env):
    result = subprocess.run(["bash", "-ec", command], cwd=folder, env={**os.environ, **env}, text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600)
    assert result.returncode == 0, result.stdout
    return result.stdout


def block(page, language):
    return re.search(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)[1]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    shell(f"{ROOT}/packaging/make-deb {BUILD} . && dpkg-deb --extract *.deb root", folder)
    return folder


@pytest.fixture
def installed(package, tmp_path):
    """Runs a command that finds the package's files, in a folder that holds the README's program."""
    prefix = package / "root" / "usr"
    libraries = next(prefix.rglob("libpenstock.so")).parent
    (tmp_path / "first.c").write_text(block("README.md", "c"))
    return lambda command: shell(command, tmp_path, PREFIX=str(prefix), CMAKE_PREFIX_PATH=str(prefix),
                                 LD_LIBRARY_PATH=str(libraries), PKG_CONFIG_PATH=str(libraries / "pkgconfig"),
                                 PATH=f"{prefix}/bin:{os.environ['PATH']}")


def test_lintian_accepts_the_package(package):
    shell("lintian --allow-root --fail-on error,warning *.deb", package)


def test_the_packaged_gateway_limits(package, monkeypatch, gateway, nginx):
    monkeypatch.setattr(harness, "PENSTOCK", package / "root/usr/bin/penstock")
    server = gateway(nginx.url, "rules: [{name: r, algorithm: token-bucket, rate: 1/h}]")
    assert server.statuses(2) == [200, 429]


def test_the_packaged_module_loads_where_the_manual_says(package, start_redis, fleet):
    path = re.search(r"^loadmodule /(\S+)", (ROOT / "docs/module.md").read_text(), re.M)[1]
    server = start_redis(f"loadmodule {package}/root/{path}")
    gateway, = fleet(section(server.url) + rules(rule("user", "1/h")), count=1)
    assert gateway.statuses(2, "/user") == [200, 429] and "decides with Penstock's module" in gateway.log()
    assert shell(f"nm -D --defined-only -j root/{path}", package) == "RedisModule_OnLoad\nRedisModule_OnUnload\n"


def test_the_first_program_links_shared_static_and_by_cmake(installed, tmp_path):
    assert installed(block("docs/installing.md", "sh") + "./first") == FIRST_OUTPUT
    assert f"[libpenstock.so.{ABI}]" in installed("readelf -d first")
    assert installed("cc -static first.c $(pkg-config --static --cflags --libs penstock); ./a.out") == FIRST_OUTPUT
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.21)
        project(first C)
        find_package(penstock 0.1 REQUIRED)
        add_executable(first first.c)
        target_link_libraries(first penstock::redis)""")
    assert installed("(cmake -B out -G Ninja && cmake --build out) >&2; out/first").endswith(FIRST_OUTPUT)


def test_the_first_program_builds_in_a_checkout(installed):
    in_checkout = block("docs/library.md", "sh").replace("-I", f"-I{ROOT}/").replace(" build/", f" {BUILD}/")
    assert installed(in_checkout) == FIRST_OUTPUT


def test_the_rule_manuals_program_runs(installed, tmp_path):
    (tmp_path / "rules.yaml").write_text("rules: [{name: r, key: [user], algorithm: token-bucket, rate: 0/s}]")
    (tmp_path / "main.c").write_text(block("docs/rules.md", "c"))
    assert installed("cc main.c $(pkg-config --cflags --libs penstock-rules); ./a.out") == "never\n"


def test_the_static_libraries_need_only_what_pkg_config_names(installed):
    installed(r"""flags=$(pkg-config --static --cflags --libs penstock-redis | sed -E 's/-l(penstock\S*)/-l:lib\1.a/g')
                  cc first.c -u penstock_rules_load -u penstock_redis_open $flags
                  nm a.out | grep -q 'T penstock_redis_open'""")


@pytest.mark.parametrize("library, function", [
    ("penstock", "penstock_take"), ("penstock-rules", "penstock_rules_load"), ("penstock-redis", "penstock_redis_open"),
    ("penstock-node", "penstock_node_open")])
def test_a_wholly_static_program_links_each_library(installed, library, function):
    installed(f"cc -static first.c -u {function} $(pkg-config --static --cflags --libs {library})")
    assert f"T {function}\n" in installed("nm a.out") and installed("./a.out") == FIRST_OUTPUT


def test_the_shared_libraries_export_each_public_function_once_and_nothing_else(installed):
    exported = installed("nm -D --defined-only -j $LD_LIBRARY_PATH/lib*.so | grep -v ':$'").split()
    assert sorted(exported) == sorted(re.findall(r"^(?!typedef)[^{(\n]*\b(penstock_\w+)\(", ABI_FILE.read_text(), re.M))


def test_no_library_loads_glib(installed):
    loaded = installed("ldd $LD_LIBRARY_PATH/lib*.so")
    assert "libsodium" in loaded and "glib" not in loaded


def test_the_soname_stands_for_todays_declarations():
    """scripts/list-abi says what to do when this fails."""
    assert shell("scripts/list-abi", ROOT).splitlines() == ABI_FILE.read_text().splitlines()


def test_the_library_has_the_programs_version(installed, tmp_path):
    (tmp_path / "version.c").write_text(r"""#include <penstock/penstock.h>
        #include <stdio.h>
        int main(void) { printf("penstock %s\n", penstock_version()); }""")
    assert installed("cc version.c $(pkg-config --cflags --libs penstock); ./a.out") == installed("penstock --version")


def test_cpp_names_a_structure_that_shares_its_name_with_a_call(installed, tmp_path):
    (tmp_path / "text.cc").write_text("""#include <penstock/rules.h>
        int main() { penstock_text text; text = penstock_text("four"); return text.length != 4; }""")
    installed("c++ -Wshadow -Werror text.cc $(pkg-config --cflags penstock-rules); ./a.out")


def test_the_libraries_define_only_their_own_names(installed):
    names = installed("nm -g --defined-only -j $LD_LIBRARY_PATH/*.a").split()
    assert "penstock_take" in names
    assert [name for name in names if not re.match(r"penstock_|ps_|.*:$", name)] == []


def test_each_header_compiles_alone_and_all_together_as_c_and_cpp(installed):
    installed("""for compiler in 'cc -x c -std=c11' 'c++ -x c++ -std=c++11'; do
                     check="$compiler -Wall -Wextra -Wpedantic -Wshadow -Werror -fsyntax-only -I$PREFIX/include -"
                     for header in $PREFIX/include/penstock/*.h; do echo "#include <$header>" | $check; done
                     printf '#include <%s>\\n' $PREFIX/include/penstock/*.h | $check
                 done""")


def test_completion_offers_commands_and_options(installed):
    script = ". $PREFIX/share/bash-completion/completions/penstock; COMP_WORDS=(penstock {}); COMP_CWORD={};"
    script += "_penstock penstock; echo ${{COMPREPLY[@]}}"
    assert installed(script.format("rep", 1)) == "replay\n"
    assert installed(script.format("replay --re", 2)) == "--reorder\n"


def test_the_manual_page_has_every_command(installed):
    page = (ROOT / "packaging/man/penstock.1.scd").read_text()
    commands = re.findall(r"^  penstock ([a-z]+)", installed("penstock --help"), re.M)
    assert "serve" in commands and [name for name in commands if f"\n*{name}*" not in page] == []


def test_an_installed_unit_is_valid_and_hardened(tmp_path):
    shell(f"cmake --install {BUILD} --prefix {tmp_path}/prefix", tmp_path)
    unit = tmp_path / "prefix/lib/systemd/system/penstock.service"
    assert shell(f"systemd-analyze verify --man=no {unit}", tmp_path) == ""
    shell(f"systemd-analyze security --offline=yes --threshold=20 {unit}", tmp_path)


def test_a_cmake_project_builds_the_core_from_a_git_url_with_libsodium_alone(tmp_path):
    (tmp_path / "first.c").write_text(block("README.md", "c"))
    (tmp_path / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.21)\nproject(first C)\n"
                                             "add_executable(first first.c)\n" + block("docs/installing.md", "cmake"))
    output = shell(f"""mkdir packages; cp $(pkg-config --variable=pcfiledir libsodium)/libsodium.pc packages
                       export PKG_CONFIG_LIBDIR=$PWD/packages
                       commit=$(git -C {ROOT} rev-parse HEAD)
                       cmake -B out -G Ninja -DPENSTOCK_URL=file://{ROOT} -DPENSTOCK_COMMIT=$commit
                       cmake --build out; out/first""", tmp_path)
    assert output.endswith(FIRST_OUTPUT)


def test_the_readmes_rule_file_limits(serve, nginx):
    text = block("README.md", "yaml").replace(":8080", ":0").replace("http://127.0.0.1:3000", nginx.url)
    assert serve(text.replace("5/s", "5/h")).statuses(6, "/buy/tea", "POST") == [200] * 5 + [429]
