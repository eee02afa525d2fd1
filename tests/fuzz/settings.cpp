// Fuzzes the settings: as variables, through tilewise_context_set, and in the tuning file.
#include <filesystem>
#include <fstream>
#include <tilewise/tilewise.hpp>

#include "require.h"
#include "schedule/settings.h"

namespace tilewise::fuzz {
namespace {

namespace fs = std::filesystem;

// Every file that a setting names lies in here.
class Folder {
public:
    Folder() : path_((fs::temp_directory_path() / "tilewise-fuzz-XXXXXX").string()) {
        require(mkdtemp(path_.data()) != nullptr, "there is a temporary folder");
        fs::create_directory(path_ + "/tilewise");
        setenv("XDG_CONFIG_HOME", path_.c_str(), 1);
        for (const char* variable : kSettingVariables) unsetenv(variable);
    }
    ~Folder() {
        std::error_code ignored;
        fs::remove_all(path_, ignored);
    }

    std::string file(std::string name) const {
        std::ranges::replace(name, '.', '_');
        return path_ + "/" + name;
    }
    std::string tuning_file() const { return path_ + "/tilewise/tuning.json"; }

private:
    std::string path_;
};

void require_sound(tilewise_status status, std::string_view variable) {
    const bool names_it = std::string_view(tilewise_last_error()).starts_with(variable);
    require(status == TILEWISE_OK || (status == TILEWISE_INVALID_ARGUMENT && names_it),
            "a value is taken, or refused by its variable's name");
}

void require_usable(tilewise_context* context) {
    const float three = 3;
    float result = 0;
    const tilewise_tensor input = dense_tensor(&three, TILEWISE_F32, {1, 1, 1, 1});
    const tilewise_tensor out = dense_tensor(&result, TILEWISE_F32, {1, 1, 1, 1});
    const tilewise_attention_desc desc{sizeof desc, &input, &input, &input, &out};
    const tilewise_status status = tilewise_attention(context, &desc);
    require(status == TILEWISE_OK ? result == 3 : status == TILEWISE_UNSUPPORTED, "the context still works");
}

void try_variable(size_t index, const std::string& value) {
    const char* variable = kSettingVariables[index];
    setenv(variable, value.c_str(), 1);
    tilewise_context* created = nullptr;
    const tilewise_status at_start = tilewise_context_create(&created);
    unsetenv(variable);
    require_sound(at_start, variable);
    require((created != nullptr) == (at_start == TILEWISE_OK), "a failure leaves no context");
    tilewise_context_destroy(created);

    Context context;
    require_sound(tilewise_context_set(context.handle(), static_cast<int32_t>(index) + 1, value.c_str()),
                  variable);
    require_usable(context.handle());
    context.set(TILEWISE_SETTING_STATS, "");  // or it would be written at exit
}

// Its first byte says what the rest is.
void try_setting(std::string_view input) {
    static const Folder folder;
    const size_t index = static_cast<uint8_t>(input[0]) % (kSettingVariables.size() + 1);
    const std::string value(input.substr(1));
    if (index < kSettingVariables.size())
        return try_variable(index,
                            static_cast<Setting>(index) == Setting::stats ? folder.file(value) : value);
    std::ofstream(folder.tuning_file()) << value;
    require_usable(Context().handle());
    fs::remove(folder.tuning_file());
}

}  // namespace
}  // namespace tilewise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    if (size > 0) tilewise::fuzz::try_setting({reinterpret_cast<const char*>(data), size});
    return 0;
}
