package transport

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/iotest"
)

func TestOnlyAWatchThatHungEndsInAnError(t *testing.T) {
	for cause, want := range map[error]error{
		io.EOF: io.EOF,
		&net.OpError{Op: "write", Err: syscall.EPIPE}:                            io.ErrUnexpectedEOF,
		errors.New("http2: client connection force closed via ClientConn.Close"): io.ErrUnexpectedEOF,
		errors.New("http2: client connection lost"):                              errHung,
		&net.OpError{Op: "read", Err: syscall.ETIMEDOUT}:                         errHung,
	} {
		if _, got := (watchBody{io.NopCloser(iotest.ErrReader(cause))}).Read(make([]byte, 1)); !errors.Is(got, want) {
			t.Errorf("%v reads as %v, want %v", cause, got, want)
		}
	}
}
