/* The stand-in's profiler. It writes how many runs it saw, and marks the file as whole only when it is finalised. */
#include "stand_in.h"
#include <sys/stat.h>
#include <unistd.h>

enum { BAD_PATH = 100003, REPEATED = 100002, BAD_CONFIG = 100010, RUNNING = 100042, NOT_RUNNING = 100043 };
/* The kinds of data, and the AI Core's metrics, that every chip has. */
static const uint64_t KINDS = 0x1FF;
enum { LAST_METRIC = 5, NO_METRIC = 0xFF };

static char folder[4097], written[4200];
static void *session, *started;
static int executions_before;

int aclprofInit(const char *path, size_t length) {
    ENTER(INITIALISED);
    REQUIRE_AS(REPEATED, !session);
    /* The real one may return success here, and is only documented to need this order. */
    REQUIRE(count_held(MODEL) == 0);
    REQUIRE(path && length && length == strlen(path) && length < sizeof folder);
    if (strpbrk(path, "\n\f\r\b\t\v\x7f\"'\\%><|&$;`") || access(path, W_OK))
        return refuse(BAD_PATH, "the path of the results is invalid");
    strcpy(folder, path);
    session = hold(PROFILE, malloc(1));
    return 0;
}

void *aclprofCreateConfig(uint32_t *devices, uint32_t count, int metrics, const void *events, uint64_t kinds) {
    ENTER_OR(NULL);
    REQUIRE_OR(NULL, count == 1 && (int)devices[0] == current_device() && !events);
    REQUIRE_OR(NULL, ((metrics >= 0 && metrics <= LAST_METRIC) || metrics == NO_METRIC) && kinds && !(kinds & ~KINDS));
    return hold(PROFILE_CONFIG, malloc(1));
}

int aclprofStart(void *config) {
    ENTER(INITIALISED);
    REQUIRE_AS(NOT_RUNNING, session);
    REQUIRE_AS(RUNNING, !started);
    REQUIRE(holds(PROFILE_CONFIG, config));
    started = config, executions_before = executions;
    return 0;
}

int aclprofStop(void *config) {
    int code = enter(__func__, INITIALISED);
    REQUIRE_AS(NOT_RUNNING, session && started);
    REQUIRE_AS(BAD_CONFIG, config == started);
    started = NULL;
    if (code) return code;
    snprintf(written, sizeof written, "%s/PROF_000001", folder);
    mkdir(written, 0700);
    FILE *file = fopen(strcat(written, "/runs.data"), "w");
    REQUIRE(file);
    fprintf(file, "%d\n", executions - executions_before);
    fclose(file);
    return 0;
}

int aclprofDestroyConfig(void *config) {
    RELEASE(INITIALISED, PROFILE_CONFIG, config);
    REQUIRE(config != started);
    return code;
}

int aclprofFinalize(void) {
    REQUIRE_AS(NOT_RUNNING, session);
    RELEASE(INITIALISED, PROFILE, session);
    session = NULL;
    REQUIRE(!started);
    if (written[0] && !code) fclose(fopen(strcat(written, ".done"), "w"));
    written[0] = 0;
    return code;
}
