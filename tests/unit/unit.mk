# cmocka tests of pure logic. Each file is a program, linked against whatever it needs of the product.
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_ARCHIVE := $(BUILD)/obj/libproduct.a
UNIT_SOURCES = $(filter-out preload/% shim/cli/main.c,$(sort $(COMMON_SOURCES) $(LIBRARY_SOURCES) \
	$(COMMAND_SOURCES)))

.PHONY: test-unit
## test-unit: Run the cmocka tests of pure logic
test-unit: $(UNIT_TESTS)
	@for test in $^; do echo $$test; timeout 60 $$test || exit 1; done

# Appended, not replaced: files in different folders may have one name.
$(UNIT_ARCHIVE): $(call objects,$(UNIT_SOURCES))
	$(AR) qcs $@.$$$$ $^ && mv $@.$$$$ $@

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(UNIT_ARCHIVE)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) $^ $(COMMAND_LIBS) $(DEMANGLER) -lcmocka -ldl -o $@
