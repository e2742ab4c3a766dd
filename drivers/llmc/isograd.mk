# llm.c's own Makefile, with the shim in cuDNN's place. In llm.c's folder:
#   make -f ISOGRAD/drivers/llmc/isograd.mk train_gpt2cu

ifneq ($(words $(MAKEFILE_LIST)),1)
  $(error isograd.mk must be make's only -f file, by a path without spaces)
endif
isograd_shim := $(dir $(realpath $(MAKEFILE_LIST)))
isograd_root := $(realpath $(isograd_shim)../..)

# The folder of libisograd.so.
ISOGRAD_LIB ?= $(isograd_root)/build/cuda

ifeq ($(wildcard train_gpt2.cu),)
  $(error there is no train_gpt2.cu here; run make in llm.c's folder)
endif
ifeq ($(wildcard $(ISOGRAD_LIB)/libisograd.so),)
  $(error there is no libisograd.so in $(ISOGRAD_LIB); run "./run build cuda" in $(isograd_root), or set ISOGRAD_LIB)
endif

override USE_CUDNN := 0
include Makefile

isograd_programs := train_gpt2cu test_gpt2cu profile_gpt2cu
$(isograd_programs): $(isograd_shim)shim.cpp $(isograd_shim)runtime.cpp
# `override` adds to flags from the command line too.
$(isograd_programs): override NVCC_FLAGS += -DENABLE_CUDNN -I$(isograd_root)/include \
  --pre-include $(isograd_shim)cuda13.h --pre-include $(isograd_shim)shim.h
$(isograd_programs): override NVCC_LDLIBS += -L$(ISOGRAD_LIB) -lisograd \
  -Xlinker -rpath=$(realpath $(ISOGRAD_LIB))
