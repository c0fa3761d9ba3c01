GO ?= go
SEEDS ?= 10000
VERSION ?= 0.1.0
LIB ?= bin
# A count, since Go can report the end of a duration as a failure.
FUZZTIME ?= 20000x

.PHONY: lib package build bin/midplanectl bin/midplane-bench test demo generate lint bench sim sim-mutants fuzz clean

build: bin/midplanectl bin/midplane-bench

bin/midplanectl:
	CGO_ENABLED=0 $(GO) build -o $@ ./ctl/midplanectl

bin/midplane-bench:
	CGO_ENABLED=0 $(GO) build -o $@ ./bench/midplane-bench

# The C library. Its pkg-config file is for using it where it lies.
lib:
	CGO_ENABLED=1 $(GO) build -trimpath -buildvcs=false -buildmode=c-shared -o $(LIB)/libmidplane.so.0 \
		-ldflags '-s -extldflags "-Wl,-soname,libmidplane.so.0,--version-script,$(CURDIR)/capi/exports.map"' ./capi
	rm -f $(LIB)/libmidplane.so.h
	ln -sf libmidplane.so.0 $(LIB)/libmidplane.so
	cp capi/midplane.h $(LIB)/
	sed -e 's|@LIBDIR@|$(abspath $(LIB))|; s|@INCLUDEDIR@|$(abspath $(LIB))|; s|@VERSION@|$(VERSION)|' \
		-e 's|@RPATH@| -Wl,-rpath,$${libdir}|' capi/midplane.pc.in >$(LIB)/midplane.pc

package:
	packaging/build $(VERSION)

# go test hides the output of a package that passes, so the skips are announced here.
# The race detector slows whole chassis up to twentyfold, so `make test` spares those.
# They mostly wait for timers, so more of them run at once than there are cores.
CHASSIS = ./test/... ./wireshark ./bench/midplane-bench ./ctl/internal/config
test:
	@[ "$$(id -u)" = 0 ] || echo 'NOT ROOT: the tests that need the kernel will be SKIPPED.' >&2
	$(GO) test -race -count=1 -p 3 $(filter-out $(shell $(GO) list $(CHASSIS)),$(shell $(GO) list ./...)) ./test/table
	$(GO) test -count=1 -p 3 ./test/e2e ./test/mixed $(CHASSIS)
	$(GO) test -C examples/grpc -count=1 .

.PHONY: test-race
test-race:
	$(GO) test -race -count=1 -timeout 30m $(CHASSIS)

demo: bin/midplanectl
	bin/midplanectl demo

# These need root and FRR's zebra.
.PHONY: fib fib-churn
fib: bin/midplanectl
	CGO_ENABLED=0 $(GO) build -o bin/fib ./examples/fib
	PATH="$(CURDIR)/bin:$$PATH" examples/fib/lab/demo

fib-churn:
	$(GO) test ./test/fib -run '^TestKernelsFollowZebra$$' -count 1 -timeout 0 -v -routes $(or $(ROUTES),100000) -rounds $(or $(ROUNDS),20)

# Needs clang and llvm-strip. Nothing else does: the BPF objects are committed.
generate:
	$(GO) generate ./...

lint:
	golangci-lint run ./...
	$(GO) vet ./...
	cd examples/grpc && golangci-lint run . && $(GO) vet .

bench: bin/midplane-bench
	bin/midplane-bench $(ARGS)

sim:
	$(GO) test ./test/internal/sim -run '^TestSeeds$$' -timeout 0 -v -seeds $(SEEDS)

# These need root. With no SEED, each soak has other faults.
.PHONY: soak scale restarts instances directory
soak:
	$(GO) test ./test/soak -run '^TestSoak$$' -count 1 -timeout 0 -v -duration $(or $(DURATION),30m) -seed $(or $(SEED),0)

scale:
	$(GO) test ./test/soak -run '^TestScale$$' -count 1 -v -daemons $(or $(DAEMONS),32)

ACCEPT = $(GO) test ./test/acceptance -count 1 -timeout 0 -v -tolerance $(or $(TOLERANCE),1s)

restarts:
	$(ACCEPT) -run '^TestRestartsOf' -restarts $(or $(RESTARTS),100)

instances:
	$(ACCEPT) -run '^TestKillingInstances' -kills $(or $(KILLS),100)

directory:
	$(ACCEPT) -run '^TestEveryCardHasTheWholeDirectory$$' -cards $(or $(CARDS),32) -idle 10s

sim-mutants:
	$(GO) test ./test/internal/sim -run '^TestMutants$$' -timeout 0 -v -mutants

.PHONY: table-seeds table-mutants
table-seeds: SEEDS = 500
table-seeds:
	$(GO) test ./test/table -run '^TestSeeds$$' -count 1 -timeout 0 -seeds $(SEEDS)

table-mutants:
	$(GO) test ./test/table -run '^TestMutants$$' -timeout 0 -v -mutants

# go test fuzzes one target at a time. Each gets FUZZTIME, which
# would otherwise nearly all go on shrinking the first new input.
fuzz:
	@set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=': ' read -r file _ name; do \
		echo "$$name"; \
		$(GO) test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 5x $(FUZZFLAGS); \
	done

clean:
	rm -rf bin dist
