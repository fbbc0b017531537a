# Builds and installs the C library. It needs make and a Rust toolchain.
#
#   make install PREFIX=/usr/local    DESTDIR, LIBDIR and INCLUDEDIR work as usual
#   make TARGET=armv7-unknown-linux-gnueabihf    for another processor
#   make header                       after a change to the Rust source

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
CARGO_TARGET_DIR ?= $(CURDIR)/../target

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)
SONAME := libcounterfoil.so.$(basename $(VERSION))
BUILT := $(CARGO_TARGET_DIR)/$(if $(TARGET),$(TARGET)/)release/libcounterfoil_c
LIB := $(DESTDIR)$(LIBDIR)

.PHONY: all install uninstall header

all:
	$(CARGO) build --locked --release --target-dir "$(CARGO_TARGET_DIR)" $(if $(TARGET),--target $(TARGET))

# Under sudo there is often no cargo, so what `make` has built is then installed as it is.
install: $(if $(shell command -v $(CARGO)),all)
	@test -f "$(BUILT).a" || { echo "The library is not built, and there is no cargo here. Run make first." >&2; exit 1; }
	install -d "$(DESTDIR)$(INCLUDEDIR)" "$(LIB)/pkgconfig"
	install -m 644 include/counterfoil.h "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 "$(BUILT).a" "$(LIB)/libcounterfoil.a"
	install -m 755 "$(BUILT).so" "$(LIB)/libcounterfoil.so.$(VERSION)"
	ln -sf libcounterfoil.so.$(VERSION) "$(LIB)/$(SONAME)"
	ln -sf $(SONAME) "$(LIB)/libcounterfoil.so"
	@sed -e "s|@PREFIX@|$(call for_pkg_config,$(PREFIX))|" -e "s|@LIBDIR@|$(call for_pkg_config,$(LIBDIR))|" \
	    -e "s|@INCLUDEDIR@|$(call for_pkg_config,$(INCLUDEDIR))|" -e "s|@VERSION@|$(VERSION)|" \
	    counterfoil.pc.in > "$(LIB)/pkgconfig/counterfoil.pc"
	chmod 644 "$(LIB)/pkgconfig/counterfoil.pc"

uninstall:
	rm -f "$(DESTDIR)$(INCLUDEDIR)/counterfoil.h" "$(LIB)/pkgconfig/counterfoil.pc" "$(LIB)/libcounterfoil.a" \
	    "$(LIB)/libcounterfoil.so" "$(LIB)/$(SONAME)" "$(LIB)/libcounterfoil.so.$(VERSION)"

header:
	WRITE_HEADER=1 $(CARGO) test --locked --target-dir "$(CARGO_TARGET_DIR)" --test header

# An absolute path with its spaces escaped, as the replacement in a command of sed.
for_pkg_config = $$(realpath -ms "$(1)" | sed -e 's/ /\\ /g' -e 's/[\\&|]/\\&/g')
