# Builds OUT/libcuda.so.1, a driver that runs the sources in kernels/ on the host. scripts/test-kernels calls this.
KERNELS := ../../kernels
CXXFLAGS := -std=c++17 -O2 -g1 -march=native -fPIC -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off \
	-fcf-protection=none -Wno-narrowing -MMD -MP -I. -I$(KERNELS)
OBJECTS := $(patsubst $(KERNELS)/%.cu,$(OUT)/%.o,$(wildcard $(KERNELS)/*/*.cu)) $(OUT)/driver.o $(OUT)/fibers.o

$(OUT)/libcuda.so.1: $(OBJECTS)
	$(CXX) -shared -o $@ $^

$(OUT)/%.o: %.cpp
	$(CXX) $(CXXFLAGS) -Wall -c -o $@ $<

$(OUT)/%.o: $(KERNELS)/%.cu
	mkdir -p $(@D)
	tr '\n' ' ' <$< | grep -oP '\bKERNEL\s+(__launch_bounds__\(.*?\)\s+)?\K\w+' | sed 's/.*/ADD_KERNEL(&)/' | \
		$(CXX) $(CXXFLAGS) -include device.h -include $< -c -o $@ -x c++ -

-include $(OBJECTS:.o=.d)
