package ctl

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
)

func switchoverCommand() *cobra.Command {
	return clientCommand("switchover", `Swap the roles of this processor and its mate

Run it on either. Nothing is lost or repeated. If it fails, one of the two is
active all the same.`, 0, 0,
		func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
			if err := node.Switchover(cmd.Context()); err != nil {
				return err
			}
			status, err := node.Status()
			if err == nil {
				notef(cmd, "%v is now %v, in term %d", status.Addr, status.Role, status.Term)
			}
			return nil // the switchover is done, even if the daemon has gone since
		})
}

func roleCommand() *cobra.Command {
	var role midplane.Role
	cmd := clientCommand("role [active|standby]", `Print this processor's role, or set it

Setting it is for an external arbiter, or to force a takeover. Nothing is lost,
but messages may be repeated: where both mates work, prefer switchover.`, 0, 1,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			if len(args) == 1 {
				return node.SetRole(role)
			}
			status, err := node.Status()
			if err != nil {
				return err
			}
			return output(cmd, fmt.Sprintln(status.Role))
		})
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 1 && (role.UnmarshalText([]byte(args[0])) != nil || role != midplane.Active && role != midplane.Standby) {
			return fmt.Errorf("a role can be set to active or standby, not %q", args[0])
		}
		return nil
	}
	return cmd
}

func evictCommand() *cobra.Command {
	var pid int
	cmd := clientCommand("evict PID", `Disconnect a client that holds a stream up

The process is not signalled. Its streams go on as if it had crashed.`, 1, 1,
		func(_ *cobra.Command, _ []string, node *midplane.Node) error { return node.Evict(pid) })
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if pid, err = strconv.Atoi(args[0]); err != nil || pid < 1 {
			return fmt.Errorf("%q is no process id: midplanectl streams shows who blocks a stream", args[0])
		}
		return nil
	}
	return cmd
}
