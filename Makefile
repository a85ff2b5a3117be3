.PHONY: all demo test lint test-nix test-interop fuzz options bench

all:
	@pkgs/debian/build

demo: all
	@tests/demo

test: all
	@tests/run

lint:
	@tests/run lint

test-nix: all
	@tests/run nix "$(NIXPKGS)"

test-interop: all
	@tests/run interop

fuzz:
	@tests/run fuzz

options: all
	@UPDATE=1 tests/run nix "$(NIXPKGS)" -k options_page

bench: all
	@tests/run bench
