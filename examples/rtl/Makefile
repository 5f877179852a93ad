# Builds build/wren, which runs a segment on the hardware under Verilator.
NODEGEN ?= nodegen

# Packages come before the modules that import them.
HARDWARE := wren_ops/isa.sv hardware/wren_types.sv \
	$(filter-out %_types.sv,$(wildcard hardware/*.sv))
HARNESS := harness/segment.cpp harness/command.cpp
SIMULATION := segment.o Vwren__ALL.a verilated.o verilated_threads.o

# With `-o`, a change of the hardware does not compile Verilator's own library again.
build/wren: $(HARDWARE) $(HARNESS) harness/segment.h
	verilator --cc --exe --build -Wall --top-module wren --Mdir build -o wren \
		-CFLAGS "-std=c++17 -I../wren_ops" -MAKEFLAGS "-o Vwren.mk" $(HARDWARE) $(HARNESS)

wren_ops/isa.sv: specs/wren.yaml
	$(NODEGEN) generate
	touch $@

# `make link BUNDLE=DIR` builds the bundle's DIR/net with the hardware in place of the C model.
.PHONY: link
link: build/wren
	$(CXX) -std=c++17 -I$(BUNDLE) -c -o $(BUNDLE)/wren_driver.o harness/driver.cpp
	$(MAKE) -C $(BUNDLE) CFLAGS=-DDEVICE_ADDRESS=0x80001000 LDLIBS="-lstdc++ -pthread" \
		DRIVER="wren_driver.o $(addprefix $(CURDIR)/build/,$(SIMULATION))"
