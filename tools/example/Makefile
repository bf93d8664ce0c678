# Eight compiles that each take several hundred MiB. `make -j` starts them all at once.
PARTS := 1 2 3 4 5 6 7 8

all: $(PARTS:%=part%)
.PHONY: all

part%:
	$(CXX) -std=c++17 -DPART=$* -c hungry.cpp -o /dev/null
