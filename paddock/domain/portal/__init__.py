"""Who may use the portal, and what each of them may see."""
