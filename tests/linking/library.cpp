#include "linking/libraries.hpp"

#if !defined(NAME)
#define NAME default_library
#endif

const linking::Library NAME{&linking::centred, &linking::gradient_of_windows,
                            [](const linking::Centred& e) { return tensorkit::eval(e); }};
