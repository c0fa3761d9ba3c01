#include "bridge.h"

static _Thread_local char last_error[LAST_ERROR_SIZE];

char *last_error_buffer(void) { return last_error; }

const char *midplane_last_error(void) { return last_error; }

const char *midplane_strerror(int code)
{
	switch ((enum midplane_code)code) {
	case MIDPLANE_OK: return "success";
	case MIDPLANE_FAILED: return "failed";
	case MIDPLANE_INVALID: return "invalid argument";
	case MIDPLANE_CLOSED: return "closed";
	case MIDPLANE_TIMEOUT: return "timed out";
	case MIDPLANE_GAP: return "messages missed";
	case MIDPLANE_LOST: return "messages lost";
	case MIDPLANE_TOO_LARGE: return "message too large";
	case MIDPLANE_LIMIT: return "too many streams or members";
	case MIDPLANE_NAME_IN_USE: return "name in use";
	case MIDPLANE_NOT_ACTIVE: return "no longer active";
	case MIDPLANE_SWITCHOVER_FAILED: return "switchover failed";
	case MIDPLANE_REFUSED: return "request refused";
	case MIDPLANE_NO_REPLY: return "no reply";
	case MIDPLANE_NOT_DELIVERED: return "request not delivered";
	case MIDPLANE_OUTCOME_UNKNOWN: return "outcome unknown";
	case MIDPLANE_PERMISSION: return "permission denied";
	case MIDPLANE_NO_DAEMON: return "no daemon";
	case MIDPLANE_DAEMON_RESTARTED: return "daemon restarted";
	case MIDPLANE_EVICTED: return "evicted";
	}
	return code > 0 ? "success" : "unknown error";
}
