#include <gtest/gtest.h>

#include <cstdlib>

#include "schedule/settings.h"

int main(int argc, char** argv) {
    // The same cases at every run, unless the caller asks for others.
    setenv("RC_PARAMS", "seed=20260101 max_success=300", 0);
    for (const char* variable : tilewise::kSettingVariables) unsetenv(variable);
    setenv("XDG_CONFIG_HOME", "/nonexistent", 1);  // so that no tuning file is found
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
