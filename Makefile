.PHONY: all demo test lint test-nix bench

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

bench: all
	@tests/run bench
