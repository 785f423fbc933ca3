"""Everything that a person sees: figures, the widget, pictures and tables."""
