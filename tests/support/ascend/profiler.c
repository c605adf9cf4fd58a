/* The stand-in's profiler. It writes, when it stops, how many runs it saw. */
#include "stand_in.h"
#include <sys/stat.h>
#include <unistd.h>

static char folder[2048];
static void *session, *config;
static int started, executions_before;

int aclprofInit(const char *path, size_t length) {
    ENTER(INITIALISED);
    REQUIRE(!session && path && length == strlen(path) && length < sizeof folder && !access(path, W_OK));
    strcpy(folder, path);
    session = hold(PROFILE_CONFIG, malloc(1));
    return 0;
}

void *aclprofCreateConfig(uint32_t *devices, uint32_t count, int metrics, void *events, uint64_t mask) {
    ENTER_OR(NULL);
    REQUIRE_OR(NULL, session && !config && count == 1 && (int)devices[0] == current_device() && !events);
    REQUIRE_OR(NULL, ((metrics >= 0 && metrics <= 6) || metrics == 0xFF) && mask && !(mask & ~0x11FULL));
    return config = hold(PROFILE_CONFIG, malloc(1));
}

int aclprofStart(void *given) {
    ENTER(INITIALISED);
    REQUIRE(config && given == config && !started);
    started = 1, executions_before = executions;
    return 0;
}

int aclprofStop(void *given) {
    int code = enter(__func__, INITIALISED);
    REQUIRE(given == config && started);
    started = 0;
    if (code) return code;
    char path[4096];
    snprintf(path, sizeof path, "%s/PROF_000001", folder);
    mkdir(path, 0700);
    FILE *file = fopen(strcat(path, "/runs.data"), "w");
    REQUIRE(file);
    fprintf(file, "%d\n", executions - executions_before);
    fclose(file);
    fclose(fopen(strcat(path, ".done"), "w"));
    return 0;
}

int aclprofDestroyConfig(void *given) {
    RELEASE(INITIALISED, PROFILE_CONFIG, given);
    REQUIRE(given == config && !started);
    config = NULL;
    return code;
}

int aclprofFinalize(void) {
    RELEASE(INITIALISED, PROFILE_CONFIG, session);
    session = NULL;
    REQUIRE(!config);
    return code;
}
