# make                 the library and the example, for this computer
# make CPU=cortex-m7   the library alone, with the GNU Arm compiler

ifdef CPU
CC = arm-none-eabi-gcc
AR = arm-none-eabi-ar
CFLAGS ?= -O2
TARGET = -mcpu=$(CPU) -mthumb
endif
CFLAGS ?= -O3
OWN = -std=c99 -Wall -Wextra -Wconversion -ffunction-sections -fdata-sections $(TARGET)
OUT = $(if $(CPU),$(CPU)/)

all: $(OUT)libstaer.a $(if $(CPU),,example)

$(OUT)libstaer.a: $(OUT)staer.o $(OUT)staer_weights.o
	$(AR) rcs $@ $^

example: example.o libstaer.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@

$(OUT)%.o: %.c $(wildcard *.h)
	@mkdir -p $(@D)
	$(CC) $(OWN) $(CFLAGS) -c $< -o $@

clean:
	rm -rf example *.o libstaer.a cortex-*/

.PHONY: all clean
