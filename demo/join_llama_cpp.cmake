# get_llama_cpp.py --variants adds this to llama.cpp's build. It compiles many files as one, since most of the time
# otherwise goes into the same templates, again for each file.
function(join_sources target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCEPT)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
        cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
        cmake_path(GET source FILENAME name)
        set(is_apart OFF)
        if(name IN_LIST arg_EXCEPT OR NOT name MATCHES "\\.cpp$")
            set(is_apart ON)
        endif()
        set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY SKIP_UNITY_BUILD_INCLUSION ${is_apart})
    endforeach()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# The exceptions have names or macros that clash with those of other files.
function(join_llama_cpp)
    join_sources(llama EXCEPT glm5-next.cpp llama-kv-cache-dsv4.cpp modern-bert.cpp)
    join_sources(llama-common EXCEPT chat-tts-norm.cpp json.cpp json-schema.cpp value.cpp)
    join_sources(mtmd EXCEPT mtmd-helper.cpp mtmd-helper-gen.cpp mtmd-helper-video-ffmpeg.cpp)
    join_sources(server-context)
    join_sources(llama-server-impl)
endfunction()

# Its targets exist only once its own files have been read.
cmake_language(DEFER CALL join_llama_cpp)
