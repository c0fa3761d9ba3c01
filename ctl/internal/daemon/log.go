package daemon

import (
	"context"
	"io"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/midplane-net/midplane/ctl/internal/config"
	"github.com/midplane-net/midplane/inspect"
)

// newLogger returns a logger. Both of slog's formats escape control characters.
func newLogger(settings *config.Settings, w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: settings.LogLevel}
	if settings.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// Each kind of event has its own allowance, so that a flood of one hides no
// other. The burst covers a full chassis coming up.
const (
	logBurst    = 128
	logInterval = time.Second
)

type allowance struct {
	*rate.Limiter
	suppressed int
}

type eventLogger struct {
	log        *slog.Logger
	allowances map[inspect.EventKind]*allowance
}

func (d *daemon) logEvents(ctx context.Context) error {
	logger := eventLogger{d.log, map[inspect.EventKind]*allowance{}}
	for event, err := range d.node.Events(ctx, true) {
		if err != nil {
			return err
		}
		logger.write(ctx, event)
	}
	return nil
}

func (l eventLogger) write(ctx context.Context, e inspect.Event) {
	a := l.allowances[e.Kind]
	if a == nil {
		a = &allowance{Limiter: rate.NewLimiter(rate.Every(logInterval), logBurst)}
		l.allowances[e.Kind] = a
	}
	if !a.AllowN(e.Time, 1) {
		a.suppressed++
		return
	}
	var attrs []slog.Attr
	if e.Addr != 0 {
		attrs = append(attrs, slog.Any("addr", e.Addr))
	}
	if e.Role != 0 || e.Term != 0 {
		attrs = append(attrs, slog.Any("role", e.Role), slog.Any("term", e.Term))
	}
	if e.Stream != "" {
		attrs = append(attrs, slog.String("stream", e.Stream))
	}
	if e.Reason != "" {
		attrs = append(attrs, slog.String("reason", e.Reason))
	}
	if a.suppressed > 0 {
		attrs, a.suppressed = append(attrs, slog.Int("suppressed", a.suppressed)), 0
	}
	l.log.LogAttrs(ctx, levelOf(e.Kind), string(e.Kind), attrs...)
}

// levelOf takes a kind that is not known to be routine for a warning.
func levelOf(kind inspect.EventKind) slog.Level {
	switch kind {
	case inspect.LinkUp:
		return slog.LevelDebug
	case inspect.RoleChanged, inspect.PeerUp, inspect.PeerRoleChanged, inspect.MemberRejoined:
		return slog.LevelInfo
	case inspect.RolesOverlapped, inspect.DuplicateAddress, inspect.MessagesLost:
		return slog.LevelError
	default:
		return slog.LevelWarn
	}
}
