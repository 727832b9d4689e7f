// The shared library of `split.c`.

#include "burn.h"

void in_library(long milliseconds) { burn(milliseconds); }
