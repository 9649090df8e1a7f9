package session

import (
	"context"
	"os"
	"time"
)

// WhileParentLives returns a context that ends when the tool that runs this process is
// gone. A signature can wait for minutes, and would then use up its approval for nobody.
func WhileParentLives(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	parent := os.Getppid()
	go func() {
		defer cancel()
		for os.Getppid() == parent {
			time.Sleep(200 * time.Millisecond)
		}
	}()
	return ctx
}
