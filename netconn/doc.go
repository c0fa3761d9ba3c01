// Package netconn carries a [net.Conn] over midplane, so that net/http, gRPC and the like
// run between cards unchanged.
//
// A connection is to one processor. If it was dialed to a role, it ends when that
// processor leaves the role, and the next dial reaches the successor. After a planned
// switchover, what the server had written still arrives. No other change of role ends
// a connection, and nor does a daemon that is back within the link tolerance.
package netconn
