.PHONY: all demo test lint test-vm test-podman test-cluster test-kubernetes test-conformance test-kasan test-churn test-stock test-nix test-interop test-upgrade test-faults fuzz options bench

all:
	@pkgs/debian/build

demo: all
	@tests/demo

test: all
	@tests/run

lint:
	@tests/run lint

test-vm: all
	@tests/run vm

test-cluster: all
	@tests/run cluster

test-podman: all
	@tests/run podman

test-kubernetes: all
	@tests/run kubernetes

test-conformance: all
	@tests/run conformance

test-kasan: all
	@tests/run kasan

test-churn: all
	@tests/run churn

test-stock: all
	@tests/run stock

test-nix: all
	@tests/run nix "$(NIXPKGS)"

test-interop: all
	@tests/run interop

test-upgrade: all
	@tests/run upgrade

test-faults: all
	@tests/run faults

fuzz:
	@tests/run fuzz

options: all
	@UPDATE=1 tests/run nix "$(NIXPKGS)" -k options_page

bench: all
	@tests/run bench
