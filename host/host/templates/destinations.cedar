@id("new-destination")
@reason("The user has read untrusted content, and this step sends something to a destination that is not known.")
forbid (
  principal,
  action in [Action::"write", Action::"send", Action::"financial", Action::"destructive", Action::"admin"],
  resource
)
when { context.history.tainted && !context.destinations.all_known }
unless { context.approval.count >= 1 };
