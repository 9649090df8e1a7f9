package command

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sealhost/sealhost/interceptor"
)

// expandHome has ~ mean the home folder in arguments, and in each flag that the help calls a path.
func expandHome(cmd *cobra.Command, args []string) (err error) {
	expand := func(name, path string) string {
		if name != "file" && name != "folder" && name != "path" {
			return path
		}
		whole, bad := interceptor.HomePath(path)
		err = cmp.Or(err, bad)
		return whole
	}
	if !strings.Contains(cmd.Use, "COMMAND") { // another program's arguments are its own
		for i := range args {
			args[i] = expand("path", args[i])
		}
	}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		name, _ := pflag.UnquoteUsage(f)
		if list, isList := f.Value.(pflag.SliceValue); isList {
			paths := list.GetSlice()
			for i := range paths {
				paths[i] = expand(name, paths[i])
			}
			_ = list.Replace(paths) // they were accepted before
		} else if whole := expand(name, f.Value.String()); whole != f.Value.String() {
			f.Changed = false // or it would count as given twice
			_, f.Changed = f.Value.Set(whole), true
		}
	})
	return err
}
