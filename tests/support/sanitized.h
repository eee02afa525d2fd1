#pragma once

namespace tilewise::test {

#ifdef TILEWISE_SANITIZED
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

}  // namespace tilewise::test
